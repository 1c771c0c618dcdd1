// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The datapath as one of ns-3's congestion controls.
#pragma once

#include <ns3/internet-module.h>

extern "C" {
#include "front_end.h"
}

class Steered : public ns3::TcpCongestionOps
{
      public:
	using State = ns3::TcpSocketState;

	Steered(steered_host *host, ns3::Ptr<ns3::TcpSocketBase> socket)
	    : own(steered_socket_new(host)), buffer(socket->GetTxBuffer())
	{
		socket->TraceConnectWithoutContext("Tx", MakeCallback(&Steered::OnSent, this));
	}

	void OnWrite(uint32_t size)
	{
		view.written += size;
		Obey(steered_socket_write(own, Look()));
	}

	void Init(ns3::Ptr<State> state) override
	{
		tcb = state;
	}

	void CongControl(ns3::Ptr<State>, const ns3::TcpRateOps::TcpRateConnection &connection,
			 const ns3::TcpRateOps::TcpRateSample &) override
	{
		view.delivered = connection.m_delivered;
		Obey(steered_socket_ack(own, Look()));
	}

	uint32_t GetSsThresh(ns3::Ptr<const State>, uint32_t) override
	{
		return steered_socket_cut(own, Look()).threshold;
	}

	void CwndEvent(ns3::Ptr<State>, const State::TcpCAEvent_t event) override
	{
		if (event == State::CA_EVENT_LOSS)
			steered_socket_time_out(own);
	}

	bool HasCongControl() const override
	{
		return true;
	}

	std::string GetName() const override
	{
		return "MLCC";
	}

	ns3::Ptr<TcpCongestionOps> Fork() override
	{
		NS_FATAL_ERROR("it only connects");
	}

      private:
	void OnSent(ns3::Ptr<const ns3::Packet> packet, const ns3::TcpHeader &,
		    ns3::Ptr<const ns3::TcpSocketBase>)
	{
		view.transmissions += packet->GetSize() > 0;
	}

	const tcp_view *Look()
	{
		view.now_ns = ns3::Simulator::Now().GetNanoSeconds();
		view.acked = view.written - buffer->Size();
		view.sent =
			view.acked + std::max(tcb->m_highTxMark.Get() - buffer->HeadSequence(), 0);
		view.mss = tcb->m_segmentSize;
		view.in_flight = buffer->BytesInFlight();
		view.rtt_us = tcb->m_lastRtt.Get().GetMicroSeconds();
		view.least_rtt_us = std::min(tcb->m_minRtt, tcb->m_lastRtt.Get()).GetMicroSeconds();
		view.state = tcb->m_congState.Get(); // the two number their states alike
		return &view;
	}

	void Obey(const tcp_orders &orders)
	{
		tcb->m_cWnd = tcb->m_cWndInfl = orders.window;
		tcb->m_ssThresh = orders.threshold;
		if ((tcb->m_pacing = orders.pacing_rate))
			tcb->m_pacingRate = ns3::DataRate(8 * orders.pacing_rate);
	}

	steered_socket *own;
	ns3::Ptr<ns3::TcpTxBuffer> buffer;
	ns3::Ptr<State> tcb;
	tcp_view view = {};
};
